"""The rows under the transcript."""
