"""The built-in model: llama.cpp in a child process, held to the offered tools by a grammar."""
