"""The Dataset in Zarr, as a store that can grow while it is being read.

Rows are only ever added. The coordinate `removed_in` holds the number of the state in which a
row was removed or replaced, and 0 while it is current. The root `zarr.json` carries a copy of
every array's metadata, so writing it, which is done last, commits all shapes at once, and
reading it gives one state. A sparse view `v` is kept as CSR in `v_data`, `v_indices` and `v_end`.
"""
