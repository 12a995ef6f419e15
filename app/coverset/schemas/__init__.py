"""What requests may ask and what answers hold, through every interface."""
