"""Grids, filters, trees and surfaces that the anatomy is worked out with."""
