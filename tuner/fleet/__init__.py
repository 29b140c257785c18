"""Sizes a fleet: a model of one replica, a simulation of many under a whole trace, and the search for the fewest."""
