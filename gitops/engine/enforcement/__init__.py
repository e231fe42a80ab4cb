"""Drives a controller for as long as it runs: retries, repairs drift and logs what happens."""
