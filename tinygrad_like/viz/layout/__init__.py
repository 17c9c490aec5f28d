"""From a `Graph` to a `View`: boxes and arrows, few enough to be read.

folding     modules and repeats, as a tree
boxes       the boxes at one depth of that tree
view        the arrows between them
fitting     the choice of depth, and the summary of what is too large
"""
