"""The photon kernel: functions that act on one photon, and the loops of the `cpu` and the `gpu` over them.

Photons are held in a record `p` with one array per field, and ``p.x[i]`` belongs to lane `i`; `records` describes
the fields. The functions of `source`, `flight`, `sides` and `scores` act on one lane, with scalar arithmetic alone.
They also run as plain Python, which is how numba's CUDA simulator calls them.

A function that takes no table has no branch, and leaves a photon exactly as it is unless its event calls for that
function, so the compiler turns a loop over the lanes into vector instructions. What needs a table or a shared tally
is done one lane at a time.

Each photon's random numbers depend on the seed and its number alone, so any photon can be traced again.
numba widens uint32 and float literals to 64 bits, which is why so much is cast.
"""

LANES = 160
"""The photons that one core keeps in flight."""
DEPTH_OCTAVE_BITS, AXIS_OCTAVE_BITS, RING_OCTAVE_BITS = 4, 5, 6
"""A stretched grid doubles the width of its bins after every ``2 ** bits`` of them."""
AXIS_ROWS = 16 << AXIS_OCTAVE_BITS
"""The stretched rows of `Tallies.axis`, which has one more for all that lies below them."""
FORK_BITS = 2
"""A fork has ``2 ** bits`` branches."""
GROUPS = 32
"""Losses and the light on the axis are tallied in this many groups of photons, whose scatter gives their errors."""
NEVER = 1e30
"""The distance to a side that is not met, and the squared radius of one that is not there."""

SPECULAR, REFLECTED, TRANSMITTED, CUT_OFF, SIDEWAYS, ABSORBED, FIRST_FIBRE = range(7)
"""How a photon ends, and the columns of `Tallies.sums`."""

# A lane's event says what it waits for. Events that one function deals with are neighbours.
FLYING = 0  # `flight.step`
COLLIDED, LAUNCHED = 1, 2  # `flight.draw` to `flight.scatter`, and then `flight.step`
AT_BOUNDARY = 3  # `flight.reach_boundary` to `flight.meet_boundary`
CROSSING, PASSING_SIDE = 4, 5  # `flight.enter`, through the zone's top or bottom, or through a curved side
NEEDS_ROULETTE, LEAVING = 6, 7  # `flight.settle`
ENDED = 8  # `scores.finish`
EMPTY = 9  # `source.assign`
STARTING = 10  # `source.launch`
