"""What runs on GPU hosts: no Django and no database."""
