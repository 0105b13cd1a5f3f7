"""The values that the runtime, the tools and the front ends exchange."""
