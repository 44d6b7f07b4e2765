"""What lasts from one call of a function to the next: its Consts and Variables.

`search` names every place that holds state, and `flow` reads from a graph which of them a call
uses. Initialising, saving and loading all work on those places.
"""
