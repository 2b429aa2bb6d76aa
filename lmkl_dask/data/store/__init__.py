"""The Dataset in Zarr, as a store that can change while it is being read.

The root `zarr.json` carries a copy of every array's metadata, so writing it commits a change, and
reading it gives one state. An array changes in one of two ways, neither of which touches what the
committed state reads. It grows by rows. Or it is written anew beside its old chunks, under the
other of Zarr's two separators of chunk keys (`c/0` and `c.0`), and so keeps its name.

Rows never move. The coordinate `removed_in` holds the number of the state in which a row was
removed or replaced, and 0 while it is current. A sparse view `v` is kept as CSR in `v_data`,
`v_indices` and `v_end`.
"""
