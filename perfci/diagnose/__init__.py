"""Why head is slower than base: profile, trace and configuration differences."""
