"""Prints the Python rows of `make bench`. Arguments choose rows by a part of their id."""

import random

import limiters
import middleware
import operations

random.seed(1)
limiters.main()
middleware.main()
operations.main()
