"""`python -m volte`."""

from volte.api.command import main

raise SystemExit(main())
