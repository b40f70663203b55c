"""Batched solves of div(G grad u) + m u + f = 0 on a rectangle, by five-point finite volumes.

A CPU runs Devito's `stencils` and a sparse `ldl` factorisation. A GPU runs `blocks`.
"""
