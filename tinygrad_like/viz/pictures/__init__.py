"""From a `View` to a still picture.

labels      what each box says, with `values` and `legend`
picture     Graphviz's nodes, edges and clusters
titles      keeps the clusters' titles clear of arrows
render      files, through `digraph`

`dense` and `network` make the picture of neurons, and `kernels` that of a compiled step. `text`
and `style` serve them all.
"""
