"""Light-field files to arrays and back. Importing these modules loads neither PyTorch nor BasicSR.

The entry points are `reader`, `writer` and `discovery`. `registry` is the table of formats,
`detection` infers the layouts that files do not record, and each other module handles one format.
"""
