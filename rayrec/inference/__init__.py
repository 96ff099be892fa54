"""Ranking, the reranker and bundles. Evaluation, Python calls, batch scoring and HTTP all run this code."""
