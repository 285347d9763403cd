"""Fitting a scan to a map: the kernels that tracking, search and mapping share."""
