"""The scan loop, its devices, and a virtual rig that runs on the same loop."""
