# Multi-part attention with one band.
name: single
