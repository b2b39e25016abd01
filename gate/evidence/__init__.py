"""What an audit leaves behind as proof."""
