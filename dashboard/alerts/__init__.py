"""From points to alerts: suspicions, investigations and recoveries."""
