"""The parts of demos/train_style.py."""
