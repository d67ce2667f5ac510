"""Links and packages an artifact, and runs it on a device."""
