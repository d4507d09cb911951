"""Made-up landscapes and their airborne scans, for what real training surveys do not show."""
