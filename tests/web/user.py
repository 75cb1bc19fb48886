"""The page, driven as a person would: with the mouse on the photo, keys, and buttons found by their names."""

from playwright.sync_api import expect


class User:
    def __init__(self, page):
        self.page = page
        self.objects = page.locator("#objects .item")
        self.listed = page.locator("#photo-rows .name")
        self.toasts = page.locator("#toasts")

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def button(self, name):
        return self.page.get_by_role("button", name=name).filter(visible=True).first

    def step(self, name):
        self.page.locator("#steps").get_by_text(name).click()

    def sees(self, name):
        expect(self.page.locator("#photo-name")).to_have_text(name)
        expect(self.page.locator("#stage")).to_have_attribute("aria-busy", "false")

    def open(self, name):
        self.page.locator("#photo-rows").get_by_title(name, exact=True).click()
        self.sees(name)

    def add_class(self, label):
        self.page.get_by_label("Add a class").fill(label)
        self.press("Enter")
        expect(self.page.locator("#classes [aria-current=true] .name")).to_have_text(label)
        expect(self.page.get_by_label("Add a class")).not_to_be_focused()

    def on_screen(self, point):
        place = self.page.evaluate(
            """async (point) => {
                const { canvas, viewport } = await import("/static/js/stage.js");
                const { left, top } = canvas.getBoundingClientRect();
                return viewport.toScreen(point).map((value, axis) => value + [left, top][axis]);
            }""",
            list(point),
        )
        return tuple(place)

    def click(self, point, **options):
        self.page.mouse.click(*self.on_screen(point), **options)

    def shift_click(self, point):
        self.page.keyboard.down("Shift")
        self.click(point)
        self.page.keyboard.up("Shift")

    def drag(self, start, end):
        self.page.mouse.move(*self.on_screen(start))
        self.page.mouse.down()
        self.page.mouse.move(*self.on_screen(end), steps=2)
        self.page.mouse.up()

    def zoom(self, point, steps):
        self.page.mouse.move(*self.on_screen(point))
        self.page.mouse.wheel(0, -100 * steps)

    def stop_polling(self):
        """As in a tab in the background, which does not hear of changes elsewhere."""
        self.page.evaluate("""
            async () => {
                Object.defineProperty(document, "hidden", { value: true });
                await (await import("/static/js/store.js")).refreshStatus();
            }""")

    def saved(self, objects=None):
        if objects is not None:
            expect(self.objects).to_have_count(objects)
        expect(self.page.locator("#saving")).to_have_text("Saved")
