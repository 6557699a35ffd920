"""Replays the rules that stop a question early, and scores what they save."""
