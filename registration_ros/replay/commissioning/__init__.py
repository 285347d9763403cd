"""What `inspect` and `calibrate` learn from a drive."""
