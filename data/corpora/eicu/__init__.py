"""The eICU Collaborative Research Database, read as an export whose times are offsets."""
