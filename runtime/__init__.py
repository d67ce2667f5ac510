"""What runs on the device, and the loader that calls it from Python."""

from pathlib import Path

C_FOLDER = Path(__file__).parent
