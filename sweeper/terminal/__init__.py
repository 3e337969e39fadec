"""What a person sees in the terminal. Data goes to standard output, and progress to standard error."""
