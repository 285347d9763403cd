"""Rigid motions, voxels, neighbours, normals and filters: arrays in, arrays out."""
