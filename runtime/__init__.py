"""What runs on the device, and the loader that calls it from Python."""
