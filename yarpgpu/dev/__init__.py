"""Finding drivers and opening devices."""
