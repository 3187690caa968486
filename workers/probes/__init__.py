"""GPU telemetry and profilers."""
