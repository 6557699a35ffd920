"""Talks to OpenAI-compatible servers, for the openai engine, the judge and the grader."""
