"""Users' files: text, tables, chats, saved API responses and Tokenhue's own JSON."""
