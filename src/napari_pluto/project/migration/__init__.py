"""Upgrading the folders that earlier releases stored."""
