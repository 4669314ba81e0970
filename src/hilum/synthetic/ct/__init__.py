"""The chest phantom, and disease painted into real scans."""
