"""The numbers that the GPU simulation and the trainer's copy of it share. The world is two units high."""

THRUST = 4.5  # acceleration at full throttle, which only pushes forwards
DRAG = 3.0
TURN_RATE = 9.0  # radians a second
COMET_RADIUS = 0.09
SIGHT = 0.55  # from which an agent senses a comet
STUN = 3.0  # seconds without control after a hit
IN_PLACE = 0.05  # the distance from its place within which an agent scores
LONGEST_STEP = 0.05  # seconds

OBSERVATIONS = 9
ACTIONS = 2
