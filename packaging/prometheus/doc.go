// Package prometheus holds the alert rules that the packages ship, and the tests
// that check them with promtool and against a real mount on a loop image.
package prometheus
