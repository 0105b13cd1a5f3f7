"""Full-screen views and dialogs of the console."""
