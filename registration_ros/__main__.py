from registration_ros.cli.main import main

raise SystemExit(main())
