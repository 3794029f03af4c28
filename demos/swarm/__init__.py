"""Agents that fly in formation among comets: their world, their policy, and their looks."""
