"""The one place where a change, a verdict, a failure or a finding becomes words."""
