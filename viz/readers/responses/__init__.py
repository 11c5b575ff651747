"""What servers answer, streamed or saved, as token records."""
