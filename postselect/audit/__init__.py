"""The statements of Harel and Routtenberg, and of Lepski's argument, as Claims."""
