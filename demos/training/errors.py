"""What the trainer raises on purpose."""


class TrainingError(Exception):
    """Its message is all that the user needs to see."""
