"""Tests of stats.py."""

import unittest

from stats import mean


class Mean(unittest.TestCase):
    def test_two_values(self) -> None:
        self.assertEqual(mean([2, 4]), 3)
