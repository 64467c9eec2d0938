"""Outer rules: after each round of steps, pick the point that all workers continue from.

Workers do not exchange gradients at every step. They start a *round* from the same weights, and
each takes a number of optimizer steps alone. How far a worker's weights have come is its *move*.
An *outer rule* then turns the moves into one step, which all take from the round's start. The
simplest averages the moves; others add momentum, or search for a better combination of them.
"""
