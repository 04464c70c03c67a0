import sys

from gradsmith._command import main

sys.exit(main())
