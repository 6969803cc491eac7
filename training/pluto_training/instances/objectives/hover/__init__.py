"""What a HoVer head learns from."""
