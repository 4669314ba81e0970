"""Metrics, and the engines that gather them."""
