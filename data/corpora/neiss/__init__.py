"""The National Electronic Injury Surveillance System, as the US CPSC publishes it."""
